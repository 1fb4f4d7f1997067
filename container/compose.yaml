# rocetap on a kernel interface, with Prometheus and Alertmanager. docs/container.md has the steps.
# All three share the host's network, which capturing needs, and listen on its loopback.
name: rocetap

x-service: &service
  network_mode: host
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  rocetap:
    <<: *service
    build: { context: .., dockerfile: container/Dockerfile }
    init: true
    command: [run, --config, /etc/rocetap/rocetap.toml]
    cap_add: [NET_RAW, NET_ADMIN, IPC_LOCK]
    secrets: [read-token, token]
    tmpfs: [/tmp, /run/dpdk]
    volumes:
      - ./config:/etc/rocetap:ro
      - rocetap:/var/lib/rocetap
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:9791/healthz"]

  prometheus:
    <<: *service
    image: prom/prometheus:v2.53.3
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    secrets:
      - { source: read-token, target: /etc/prometheus/rocetap-read-token }
    volumes:
      - ../monitoring:/etc/prometheus:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - ../monitoring:/etc/alertmanager:ro
      - alertmanager:/alertmanager

secrets:
  read-token: { file: ./secrets/read-token }
  token: { file: ./secrets/token }

volumes:
  rocetap:
  prometheus:
  alertmanager:
