# The trainer and vLLM on GPUs. The base decides the versions of vLLM, PyTorch and nearly all else that it has.
ARG BASE=vllm/vllm-openai:v0.35.0
FROM ${BASE}

# What the base lacks comes at the CPU image's versions.
COPY images/runtime.txt /opt/grpo/runtime.txt
RUN python3 -m pip list --format=freeze | cut -d= -f1 | tr 'A-Z_.' 'a-z--' >/opt/grpo/present.txt \
    && awk -F== 'NR == FNR {present[$1]; next} !($1 in present)' /opt/grpo/present.txt /opt/grpo/runtime.txt \
        >/opt/grpo/requirements.txt \
    && python3 -m pip install --no-cache-dir --no-deps -r /opt/grpo/requirements.txt \
        bitsandbytes==0.50.2 fla-core==0.6.2 num2words==0.5.14

# s3fs and gcsfs each work with few versions of fsspec and botocore, so these replace the base's. boto3 follows botocore.
RUN python3 -m pip install --no-cache-dir boto3 \
    $(grep -E '^(aiobotocore|botocore|fsspec|gcsfs|s3fs)==' /opt/grpo/runtime.txt)

COPY . /opt/grpo/source
RUN python3 -m pip install --no-cache-dir --no-deps /opt/grpo/source

ENV PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["grpo"]
