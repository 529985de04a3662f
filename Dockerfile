# docker build -t p5-jax --build-arg EXTRAS=cuda .     (or tpu; or nothing, for a CPU)
# JAX's wheels bring CUDA, so the host needs only its driver and NVIDIA's container toolkit.
FROM python:3.14-slim
ARG EXTRAS=cuda

COPY . /opt/p5-jax
WORKDIR /opt/p5-jax
RUN --mount=type=cache,target=/root/.cache/uv UV_LINK_MODE=copy bash launch/setup.sh /opt/python "$EXTRAS"

# The caches go where any --user can write.
ENV PATH=/opt/python/venv/bin:$PATH PYTHONUNBUFFERED=1 XDG_CACHE_HOME=/work/.cache
WORKDIR /work
# With no shell between, `docker stop` sends its SIGTERM to p5, which saves.
ENTRYPOINT ["p5"]
CMD ["--help"]
