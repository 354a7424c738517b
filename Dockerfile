# A worker, or with another command the service. See docs/cluster.md.
FROM python:3.13-slim
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap git && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md LICENSE /opt/remit/
COPY src /opt/remit/src
COPY docs /opt/remit/docs
RUN pip install --no-cache-dir -c /opt/remit/constraints.txt '/opt/remit[cluster,office]' \
    && useradd --create-home --uid 1000 remit && install -d -o remit /workspace /home/remit/.cache
USER 1000
ENV REMIT_WORKSPACE=/workspace
WORKDIR /workspace
ENTRYPOINT ["remit"]
CMD ["worker"]
