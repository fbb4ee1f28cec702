# From the repository's root:
#   docker build -f deploy/Dockerfile -t embedgeom:cpu .
#   docker build -f deploy/Dockerfile -t embedgeom:cuda12 --build-arg EXTRAS=s3,cuda12 --build-arg CONSTRAINTS=/dev/null .
# The CUDA extras bring the toolkit's libraries, so the host needs only its driver.
FROM python:3.14-slim
ARG EXTRAS=s3
# Dask-CUDA and RAPIDS pin older releases than these, so their extras need CONSTRAINTS=/dev/null.
ARG CONSTRAINTS=constraints.txt

WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY schemas schemas
COPY jobs jobs
COPY pipeline pipeline
RUN pip install --no-cache-dir -c "$CONSTRAINTS" ".[$EXTRAS]"
COPY deploy/with-tls.sh deploy/nightly.sh /usr/local/bin/

# Compiled kernels are cached where any user can write.
ENV NUMBA_CACHE_DIR=/tmp/numba CUPY_CACHE_DIR=/tmp/cupy NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --uid 1000 --create-home embedgeom
USER 1000
WORKDIR /data
ENTRYPOINT ["embedgeom"]
CMD ["doctor"]
