"""The transport for engines that take token ids over gRPC. The proxy is their OpenAI server."""

import os

# gRPC's newer I/O layer costs about a tenth more CPU per token than the one before it.
# It reads this variable once, so it is set before the import.
os.environ.setdefault("GRPC_EXPERIMENTS", "-event_engine_client")
