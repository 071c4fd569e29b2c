"""Gives the built manual the layout of the repository.

MkDocs reads only one folder. With this hook the README and the changelog are pages too, and one relative link works
both in the plain Markdown and on the site.
"""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PATTERNS = ["*.md", "docs/**/*.md", "docs/**/*.png", "examples/*/README.md"]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    paths = [path.relative_to(ROOT).as_posix() for pattern in PATTERNS for path in sorted(ROOT.glob(pattern))]
    manual = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *manual])
