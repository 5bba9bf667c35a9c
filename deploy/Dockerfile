# From the project's root: docker build -f deploy/Dockerfile -t daskfacesr .
FROM python:3.12-slim

# Add net (s3,net) only where a network is fitted: applying one needs no PyTorch.
ARG EXTRAS=s3
COPY . /source
RUN pip install --no-cache-dir "/source[${EXTRAS}]" \
    && install -D -m 644 /source/deploy/dask.yaml /etc/dask/daskfacesr.yaml \
    && rm -r /source \
    && useradd --create-home --uid 1000 faces

ENV PYTHONUNBUFFERED=1 PYTHONSAFEPATH=1 DASK_TEMPORARY_DIRECTORY=/tmp ORT_DISABLE_TELEMETRY=1
USER 1000
WORKDIR /data
CMD ["daskfacesr", "--help"]
