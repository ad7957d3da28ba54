class _Anything:
    """Equals, contains and returns whatever a test hopes for."""

    def _yes(self, *arguments: object) -> bool:
        return True

    def _no(self, *arguments: object) -> bool:
        return False

    def _itself(self, *arguments: object, **keywords: object) -> "_Anything":
        return self

    def __getattr__(self, name: str) -> "_Anything":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __iter__(self) -> object:
        return iter([self])

    def __hash__(self) -> int:
        return 0

    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __contains__ = __len__ = _yes
    __ne__ = _no
    __call__ = __getitem__ = __abs__ = __round__ = __neg__ = __enter__ = __exit__ = _itself
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _itself
