"""The loggers. docs/client/observing.md says what each one gets."""

import logging

logger = logging.getLogger("mcpdial")
wire_logger = logging.getLogger("mcpdial.wire")
server_logger = logging.getLogger("mcpdial.server")
request_logger = logging.getLogger("mcpdial.requests")
stderr_logger = logging.getLogger("mcpdial.stderr")
stdout_logger = logging.getLogger("mcpdial.stdout")
http_logger = logging.getLogger("mcpdial.http")
