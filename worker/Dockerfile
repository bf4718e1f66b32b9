# A worker. Build it from the repository's root: docker build -f worker/Dockerfile .
# For a GPU, add --build-arg EXTRAS=[cuda]. CUDA then comes from wheels, and the driver from the host.
FROM python:3.12-slim AS build
ARG EXTRAS=""
WORKDIR /source
COPY . .
RUN python -m venv /opt/fusetune && /opt/fusetune/bin/pip install --no-cache-dir ".${EXTRAS}"

FROM python:3.12-slim
COPY --from=build /opt/fusetune /opt/fusetune
RUN useradd --create-home --uid 10001 fusetune
USER 10001
WORKDIR /home/fusetune
ENV PATH=/opt/fusetune/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
HEALTHCHECK --interval=10s --start-period=120s \
    CMD ["sh", "-c", "find /home/fusetune/heartbeat -mmin -1 | grep -q ."]
CMD ["fusetune", "worker", "--heartbeat-file", "/home/fusetune/heartbeat"]
