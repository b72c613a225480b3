# UNTESTED: this file has never been built. From the repository's root:
#   docker build -f deploy/Dockerfile -t replayproof .
FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/replayproof \
    && /opt/replayproof/bin/pip install --no-cache-dir -c /source/requirements.lock /source

FROM python:3.11-slim-bookworm
COPY --from=build /opt/replayproof /opt/replayproof
RUN useradd --system --uid 10001 --create-home --home-dir /var/lib/replayproof replayproof
ENV PATH=/opt/replayproof/bin:$PATH REPLAYPROOF_HOME=/var/lib/replayproof
USER replayproof
WORKDIR /var/lib/replayproof
VOLUME /var/lib/replayproof
EXPOSE 8000
ENTRYPOINT ["replayproof"]
CMD ["serve", "--host", "0.0.0.0"]
