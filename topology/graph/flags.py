"""Turns a profile's flags, sanitizers and coverage into the plain flags of one artifact's build."""

from msgspec.structs import replace

from topology.model.artifacts import Artifact, Build, Flags, Profile

COVERAGE_FLAG = "--coverage"
COUNTS = "coverage"
"""The folder of a shard's scratch folder to which instrumented programs write their counts."""


def has_flags(profile: Profile) -> bool:
    return bool(profile.per_artifact) or any(getattr(profile, f) for f in Flags.__struct_fields__)


def is_instrumented(build: Build) -> bool:
    flags = (*build.cflags, *build.cxxflags)
    return any(each.startswith((COVERAGE_FLAG, "-fsanitize=")) for each in flags)


def with_flags(artifact: Artifact, name: str, profile: Profile, is_toolchain: bool) -> Artifact:
    """A toolchain that the stack builds for itself gets only the flags that name it."""
    shared = Flags() if is_toolchain else profile
    own, build = profile.per_artifact.get(name, Flags()), artifact.build
    compiling, linking = list[str](), list[str]()
    build_env, test_env = dict[str, str](), dict[str, str]()

    if sanitize := shared.sanitize if own.sanitize is None else own.sanitize:
        compiling += ("-g", "-fno-omit-frame-pointer", f"-fsanitize={','.join(sanitize)}")
        compiling.append("-fno-sanitize-recover=all")
    # A program needs the runtime if any library that it loads is instrumented.
    everywhere = (shared, *profile.per_artifact.values()) if not is_toolchain else (own,)
    if runtimes := sorted({each for flags in everywhere for each in flags.sanitize or ()}):
        # Clang leaves the runtime's symbols undefined in a library, which Meson would refuse.
        linking += (f"-fsanitize={','.join(runtimes)}", "-Wl,-z,undefs")
        if "ASAN_OPTIONS" not in build.env | shared.env | own.env:
            # A trial program or a generator that leaks must not change the build.
            build_env["ASAN_OPTIONS"], test_env["ASAN_OPTIONS"] = "detect_leaks=0", "detect_leaks=1"

    if shared.coverage if own.coverage is None else own.coverage:
        # The seed makes the notes of every build match the counts of every other.
        compiling += (COVERAGE_FLAG, "-O0", "-g", "-fprofile-update=atomic", "-frandom-seed=0")
    if any(flags.coverage for flags in everywhere):
        linking.append(COVERAGE_FLAG)
        test_env["GCOV_PREFIX"] = f"${{ROCK_PREFIX}}/../scratch/{COUNTS}"

    return replace(
        artifact,
        build=replace(
            build,
            cflags=(*build.cflags, *compiling, *shared.cflags, *own.cflags),
            cxxflags=(*build.cxxflags, *compiling, *shared.cxxflags, *own.cxxflags),
            ldflags=(*build.ldflags, *linking, *shared.ldflags, *own.ldflags),
            env=build_env | shared.env | build.env | own.env,
        ),
        tests={n: replace(suite, env=test_env | suite.env) for n, suite in artifact.tests.items()},
    )
