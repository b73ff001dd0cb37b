"""Installs into the unit's install folder, keeping the files that are unchanged where it can."""

from tasks.build.given import LAYOUT
from tasks.build.inplace.install import InstallRecorder, LastInstall, PlacedFiles
from tasks.build.inplace.log import INSTALL, Command
from tasks.build.inplace.recorder import Scene
from tasks.build.phases.state import UnitBuild, empty_in_place
from tasks.fs.digests import digest_value
from tasks.recipes.base import shell


def install_context(build: UnitBuild, scene: Scene) -> str:
    return digest_value([build.settings(), scene.files.given.describe(f"prefix{LAYOUT}")])


def run_install(build: UnitBuild, scene: Scene) -> tuple[InstallRecorder, PlacedFiles | None]:
    env, recipe, summary, tree = build.env, build.recipe, scene.log.summary, build.job.tree
    if build.last_install and not LastInstall(build.last_install).holds(scene, ""):
        summary.clean &= build.request.clean
    placed, can_skip = None, recipe.skips_unchanged and not env.table.build.post_install
    can_skip &= scene.keeps_outputs
    if can_skip and tree and not summary.clean and not build.request.clean:
        last = LastInstall.load(build.root)
        if last.holds(scene, install_context(build, scene)):
            placed = PlacedFiles(last, scene.files, tree)
    while True:
        command = scene.log.commands[INSTALL] = Command(INSTALL, label="installing")
        recorder, is_intact = InstallRecorder(scene, command, can_skip), True
        try:
            for index, each in enumerate(recipe.install(env, skip_unchanged=bool(placed))):
                recorder = InstallRecorder(scene, command, can_skip) if index else recorder
                build.record(recorder, "installing", each)
        finally:
            is_intact = not placed or placed.release()
        if is_intact:
            break
        build.commands.say("installing everything again, since it changed a file that was kept")
        scene.files.undo(command)
        empty_in_place(env.destination, env.install)
        placed = None
    recipe.unpack(env)
    build.run_as(scene, INSTALL, "installing", shell(env.table.build.post_install))
    return recorder, placed or None
