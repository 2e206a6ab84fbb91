FROM python:3.12-slim

# cpu or gpu. CUDA's libraries come from pip, so the host needs only a driver.
ARG RUNTIME=cpu

RUN apt-get update \
    && apt-get install --yes --no-install-recommends fonts-noto-core \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=type=bind,target=/source pip install --no-cache-dir "/source[${RUNTIME},cluster]"
COPY docker/make_secrets.py docker/start_api.sh /opt/smearscope/

# A new volume takes the owner of the directory that it is mounted on.
RUN useradd --system --uid 10001 smearscope \
    && install --directory --owner smearscope --mode 700 /data \
    && install --directory --owner smearscope /secrets
USER 10001
ENV SMEARSCOPE_DATA_DIR=/data

CMD ["sh", "/opt/smearscope/start_api.sh"]
