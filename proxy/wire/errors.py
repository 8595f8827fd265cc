"""The one error that reaches clients. Each client API gives it its own shape."""


class ApiError(Exception):
    """A refusal or failure. A message of our own names the cause and never quotes a prompt or an address."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        from_engine: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.param = param
        self.code = code
        self.from_engine = from_engine  # then the text is for the caller alone: it may quote the request
        self.headers: list[tuple[str, str]] = []  # the engine's, such as retry-after


def bad_field(param: str, problem: str) -> ApiError:
    """bad_field("messages[2].role", "must be a string")"""
    return ApiError(400, f"`{param}` {problem}.", param=param, code="invalid_value")


def invalid_json(error: ValueError) -> ApiError:
    return ApiError(400, f"The request body is not valid JSON: {error}.", code="invalid_json")
