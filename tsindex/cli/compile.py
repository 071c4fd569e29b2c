"""The command `tsindex compile`."""

import click

from tsindex.cli.output import note


@click.command("compile")
@click.option("--native", is_flag=True, help="Compile only for this machine's processor, in a third of the time.")
def compile_kernels(native: bool) -> None:
    """Compile every kernel now, so that no search or refresh waits for that. Needs no database."""
    from tsindex import jit, kernel_cache, precompile

    processor = jit.this_processor()
    folder = precompile.compile_all([processor, *([] if native else precompile.stand_ins(processor))])
    note(f"the kernels are in {folder}")
    if folder != kernel_cache.PACKAGE_FOLDER:
        note("only this user can read them; run this as the package's owner to compile for every user")
