"""What all steps of a process share. Each part is slow to import, so it is made on first use."""

from functools import cached_property
from typing import TYPE_CHECKING

from ..events.masking import Masker
from .settings import Settings

if TYPE_CHECKING:
    from .models.providers import Providers
    from .thinking.sandbox import Sandbox
    from .tools.toolbox import Toolbox
    from .web.pool import Pool


class Resources:
    def __init__(self, settings: Settings, masker: Masker, owner: str) -> None:
        """Traffic that belongs to no step is recorded under `owner`."""
        self.settings, self.masker, self.owner = settings, masker, owner
        self.replaying = False

    @cached_property
    def pool(self) -> Pool:
        from .web.pool import Pool

        return Pool(self.settings.site, self.masker)

    @cached_property
    def providers(self) -> Providers:
        from .models.providers import Providers

        return Providers(self)

    @cached_property
    def toolbox(self) -> Toolbox:
        from .tools.toolbox import Toolbox

        return Toolbox(self)

    @cached_property
    def sandbox(self) -> Sandbox:
        from .thinking.sandbox import Sandbox

        return Sandbox()

    async def close(self) -> None:
        for name in ("toolbox", "sandbox", "pool"):
            if name in vars(self):
                await getattr(self, name).close()
