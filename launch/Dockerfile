# From the top of the checkout: docker build -f launch/Dockerfile -t conebench .
# The image holds PESQ, whose terms forbid redistribution: keep the image private.
FROM python:3.14-slim

# pesq builds from source, and KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/conebench
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY conf conf
COPY framework framework
COPY plugins plugins
# A RayJob is submitted through the dashboard, which ray[default] brings. Add your own plugins here.
RUN pip install --no-cache-dir --constraint constraints.txt . 'ray[default]'

ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:// MLFLOW_DISABLE_TELEMETRY=true
RUN useradd --create-home --uid 1000 conebench
USER 1000
WORKDIR /home/conebench
# With this file in its home, a head does not query the cloud metadata addresses.
RUN echo '{}' > ray_bootstrap_config.yaml
