from subagent_protocol.settings import EngineResources, EngineSettings
from subagentd.workspace.remote.container_options import ImageConfig, offered_options, run_options

DOCKER = offered_options("Options:\n  -e, --env list   Set\n      --pull string   As with --pod\n")


def test_docker_is_kept_from_adding_proxies_and_gets_no_option_of_podmans():
    image = ImageConfig(env=["NO_PROXY=the image's"])
    options = run_options(EngineSettings("container"), image, DOCKER)
    assert {"--env=HTTPS_PROXY=", "--env=all_proxy=", "--env=NO_PROXY=the image's"} <= set(options)
    assert not {"--pid=private", "--unsetenv-all"} & set(options)


def test_resources_are_in_the_units_of_kubernetes():
    for cpu, memory, cores, size in [
        ("250m", "1.5Gi", "0.250", 3 << 29),
        ("2", "500M", "2.000", 500_000_000),
        (1.5, "64000k", "1.500", 64_000_000),
    ]:
        settings = EngineSettings("container", resources=EngineResources(cpu, memory))
        wanted = {f"--cpus={cores}", f"--memory={size}", f"--memory-swap={size}"}
        assert wanted <= set(run_options(settings, ImageConfig(), DOCKER))
