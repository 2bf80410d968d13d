FROM python:3.15-slim AS build
RUN python -m venv /opt/venv
COPY pyproject.toml README.md /src/
COPY kafka_retry /src/kafka_retry
RUN /opt/venv/bin/pip install --no-cache-dir "/src[postgresql,mysql,http,registry,serve,tracing]"

# To add your handlers: FROM this image, COPY them into /app, and install what they need as root.
FROM python:3.15-slim
RUN useradd --uid 10001 --no-create-home app
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
USER 10001
ENTRYPOINT ["kafka-retry"]
CMD ["--help"]
