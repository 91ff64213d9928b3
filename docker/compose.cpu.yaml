# With no GPU: docker compose -f compose.yaml -f compose.cpu.yaml ...
services:
  worker:
    deploy: !reset null
  tune:
    deploy: !reset null
