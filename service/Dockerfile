# The API. Build it from the repository's root: docker build -f service/Dockerfile .
FROM python:3.12-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/fusetune && /opt/fusetune/bin/pip install --no-cache-dir .

FROM python:3.12-slim
COPY --from=build /opt/fusetune /opt/fusetune
RUN useradd --create-home --uid 10001 fusetune
USER 10001
WORKDIR /home/fusetune
ENV PATH=/opt/fusetune/bin:$PATH
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False).raise_for_status()"]
CMD ["fusetune", "serve", "--host", "0.0.0.0", "--port", "8000", "--workers", "0"]
