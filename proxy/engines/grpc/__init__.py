"""The transport for engines that take token ids over gRPC. The proxy is their OpenAI server."""
