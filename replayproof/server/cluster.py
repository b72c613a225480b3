"""The entry point of the workers' process. Its one argument is the pipe for its heartbeat."""

import sys

from replayproof.server.bootstrap import start_django

if __name__ == "__main__":
    start_django()
    from portal.site.cluster import run_cluster
    from portal.site.logs import log_uncaught

    log_uncaught()
    run_cluster(int(sys.argv[1]))
