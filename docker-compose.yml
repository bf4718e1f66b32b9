# See docs/deploy.md. In short:
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" > .env
#   docker compose run --rm migrate fusetune token create admin --scope admin
#   docker compose up -d            (or: docker compose --profile gpu up -d)
name: fusetune

x-fusetune: &fusetune
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    FUSETUNE_DATABASE_URL: postgresql://fusetune@postgres:5432/fusetune
    # Apart from the URL, so that it needs no escaping.
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
  depends_on:
    migrate:
      condition: service_completed_successfully

x-worker: &worker
  <<: *fusetune
  stop_grace_period: 30s
  # The device locks lie in /tmp. Shared, they keep this host's workers from spoiling each other's timings.
  volumes: ["locks:/tmp"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: fusetune
      POSTGRES_DB: fusetune
      POSTGRES_PASSWORD: *password
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, which the image opens only once it has set the database up.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fusetune]
      interval: 2s
      retries: 30

  migrate:
    <<: *fusetune
    build: &service-image
      context: .
      dockerfile: service/Dockerfile
    command: [fusetune, migrate]
    restart: "no"
    healthcheck:
      disable: true
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *fusetune
    build: *service-image
    ports: ["${FUSETUNE_PUBLISH:-127.0.0.1:8000}:8000"]

  worker:
    <<: *worker
    build:
      context: .
      dockerfile: worker/Dockerfile

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      dockerfile: worker/Dockerfile
      args:
        EXTRAS: "[cuda]"
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  database:
  locks:
