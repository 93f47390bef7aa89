from hostfit.parts import Parts


def wire(parts: Parts) -> None:
    pass
