# Every role without a GPU.
ARG BASE=python:3.11.13-slim-bookworm
FROM ${BASE}

# An index with PyTorch's CPU builds. Without one, pip takes the CUDA build, which works but is several GB.
ARG PIP_EXTRA_INDEX_URL=""
COPY images/runtime.txt /opt/grpo/requirements.txt
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir -r /opt/grpo/requirements.txt

COPY . /opt/grpo/source
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps --no-build-isolation /opt/grpo/source

ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["grpo"]
