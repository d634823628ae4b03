# The operator. It holds neither PyTorch nor anything that runs a user's code.
ARG BASE=python:3.11.13-slim-bookworm
FROM ${BASE}

COPY images/operator.txt /opt/grpo/requirements.txt
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --no-deps -r /opt/grpo/requirements.txt

COPY . /opt/grpo/source
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps --no-build-isolation /opt/grpo/source

ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["python3", "-m", "grpo_operator"]
