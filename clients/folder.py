"""Prints the best class of each picture in a folder: python folder.py FOLDER [MODEL]"""

import asyncio
import sys
from collections.abc import Iterator
from pathlib import Path

from edged.client import AsyncClient, RequestError

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
AT_ONCE = 8  # enough to keep every core of a board busy


async def work(client: AsyncClient, paths: Iterator[Path], model: str) -> int:
    """Gives the number of pictures that failed."""
    failures = 0
    for path in paths:
        try:
            (best,) = await client.classify(path, top_k=1, model=model)
            print(f"{path}\t{best.score:.3f}\t{best.label or best.index}")
        except (RequestError, OSError) as error:
            print(f"{path}\t{error}", file=sys.stderr)
            failures += 1
    return failures


async def main(folder: str, model: str = "") -> int:
    paths = (path for path in sorted(Path(folder).iterdir()) if path.suffix.lower() in SUFFIXES)
    async with AsyncClient() as client:
        return any(await asyncio.gather(*(work(client, paths, model) for _ in range(AT_ONCE))))


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])) if len(sys.argv) in (2, 3) else __doc__)
