"""The base of the classes that a file may name."""


class Saveable:
    """A dataclass that `save` writes and `load` builds again. `Result` is one."""
