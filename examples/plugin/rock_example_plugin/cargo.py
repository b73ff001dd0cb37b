"""Builds the programs of a Rust crate. Its dependencies must be in its source, or vendored."""

from typing import Annotated

from msgspec import Meta

from rock.plugin import BuildEnv, Command, Recipe, Settings, StepFailed


class CargoSettings(Settings, frozen=True):
    """How Cargo builds a crate."""

    features: Annotated[tuple[str, ...], Meta(description="The features to turn on.")] = ()
    default_features: Annotated[bool, Meta(description="False turns the defaults off.")] = True


class Cargo(Recipe):
    settings_type = CargoSettings
    tools = ("cargo", "rustc")

    def compile(self, env: BuildEnv) -> list[Command]:
        build, settings = env.table.build, CargoSettings.of(env.table.build)
        if env.cross:
            raise StepFailed("a cargo recipe cannot cross-compile", "leave it out of the profile")
        arguments = [
            *(env.program("cargo"), "install", "--locked", "--offline", "--no-track"),
            *("--path", str(env.project), "--target-dir", str(env.build)),
            *("--root", str(env.install)),
            *(f"--features={each}" for each in settings.features),
            *([] if settings.default_features else ["--no-default-features"]),
            *(["--debug"] if build.build_type == "Debug" else []),
            *map(env.expand, build.args),
        ]
        # Without this, builds in two checkouts would give different bytes.
        flags = f"--remap-path-prefix={env.root}=."
        variables = {"RUSTC": env.program("rustc"), "CARGO_ENCODED_RUSTFLAGS": flags}
        return [Command(arguments, env.project, variables)]
