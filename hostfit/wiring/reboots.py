from hostfit.parts import Parts
from hostfit.settings import Settings
from syncer.facts import SignReader


def sign_reader(settings: Settings) -> SignReader | None:
    return None


def wire(parts: Parts) -> None:
    pass
