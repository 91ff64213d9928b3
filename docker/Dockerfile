# From the repository's root:
#   docker build -f docker/Dockerfile --build-arg TORCH=torch==2.14.1 -t tunesmith .
# Plans are kept for each version of torch, so name the one that your programs run.
FROM python:3.14-slim

# Inductor compiles C++, and Triton compiles C.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates g++ tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 tunesmith \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH

# torch's wheels bring CUDA's libraries. Ray's extra brings `ray job` and the health checks.
ARG TORCH=torch
RUN pip install --no-cache-dir "$TORCH" "ray[default]==2.61.0"

# Even with usage statistics off, this module of a head asks cloud metadata addresses what it runs
# on, and posts a report. Ray has no setting for it.
RUN module=$(find /opt/venv -name usage_stats_head.py) \
    && echo 'UsageStatsHead.is_enabled = staticmethod(lambda: False)' >>"$module"
ENV RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token

COPY . /opt/tunesmith
RUN pip install --no-cache-dir /opt/tunesmith

USER 1000:1000
WORKDIR /home/tunesmith
# tini passes SIGTERM on, and reaps the compilers of killed trials.
ENTRYPOINT ["tini", "--"]
CMD ["tunesmith", "--help"]
