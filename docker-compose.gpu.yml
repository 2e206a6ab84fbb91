# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
# With -f, Compose reads no docker-compose.override.yml unless that is named too.
# `worker` takes GPU 0. Add `--profile second-gpu` for GPU 1, and copy that service for each further one.

x-cuda: &cuda
  build:
    args: {RUNTIME: gpu}
  environment: {SMEARSCOPE_DEVICE: cuda}

services:
  worker:
    <<: *cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]

  worker-1:
    <<: *cuda
    extends: {file: docker-compose.yml, service: worker}
    profiles: [second-gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}]
