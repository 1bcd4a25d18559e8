# The image for deploy/rayjob.yaml. PyPI's torch brings its own CUDA libraries.
FROM python:3.14-slim

# Triton compiles C as it runs, and KubeRay's probes call wget.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*

ARG RAY_VERSION=2.61.0
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "ray[default]==$RAY_VERSION" /src

RUN useradd --create-home --uid 1000 wavescale
USER wavescale
WORKDIR /home/wavescale
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
