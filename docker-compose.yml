name: otel-stuck

services:
  jaeger:
    image: jaegertracing/jaeger:2.12.0
    command: [--config, /etc/stack/jaeger.yaml]
    ports:
      - 127.0.0.1:16686:16686
    volumes:
      - ./collector_config:/etc/stack:ro
      - jaeger-data:/tmp
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/status"]

volumes:
  jaeger-data:
