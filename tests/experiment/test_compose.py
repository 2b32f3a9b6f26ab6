from pathlib import Path

import hydra
import pytest
import yaml

from conebench.audio.stft import Stft
from conebench.config.compose import ConfigComposer, get_builtin_config_directory
from conebench.config.sweep import SweepPoint
from conebench.errors import ConebenchError
from conebench.plugin_options import create_plugin_instance


def compose_configs(*overrides, sweep=False, **options):
    composer = ConfigComposer(**options)
    return [composer.compose(point) for point in composer.list_points(overrides, sweep=sweep)]


@pytest.mark.parametrize(
    "name", ["my data", "a,b", "a(1)", "[old]", "données", "x=1", "it's", "007", "a\\b", "{x}"]
)
def test_paths_work_as_typed(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    for sweep in (False, True):
        (config,) = compose_configs(
            f"speech.root=~/{name}", f"noise.root={name}", f"output={name}", sweep=sweep
        )
        assert config.speech.root == config.noise.root == config.output == str(tmp_path / name)
        keys = ("test_set.clean", "test_set.noisy", "test_set.labels", "+systems.v1.10.outputs")
        (config,) = compose_configs("experiment=paired", *(f"{key}={name}" for key in keys), sweep=sweep)
        assert {*config.test_set.model_dump().values(), config.systems["v1.10"].outputs} == {
            str(tmp_path / name)
        }


def test_hydras_own_quotes_and_lists_still_work():
    (config,) = compose_configs(
        "speech.root='/a b'", "noise.test=[café, a(1)]", "plugins=[/x y.py,/z.py]", "snr_db=5"
    )
    assert config.speech.root == "/a b"
    assert (config.noise.test, config.plugins, config.snr_db) == (["café", "a(1)"], ["/x y.py", "/z.py"], [5])


def test_prefixes_add_merge_and_delete():
    (config,) = compose_configs(
        "++seed=3",
        "metrics=[a,b,c]",
        "metrics.1=stoi",
        "~metrics.2",
        "+systems.x.enhancer={name:x,a:1}",
        "systems.x.enhancer={a:2}",
        "++systems.x.enhancer.b=${seed}",
    )
    assert [metric.name for metric in config.metrics] == ["a", "stoi"]
    assert config.systems["x"].enhancer.options == {"a": 2, "b": 3}


def test_a_sweep_is_the_product_of_its_values():
    configs = compose_configs("nmf.rank=20,64", "seed=range(2)", "noise.root=/a b,/c", sweep=True)
    assert len({(config.nmf["rank"], config.seed, config.noise.root) for config in configs}) == 8
    assert {config.noise.root for config in configs} == {"/a b", "/c"}


def test_the_papers_settings():
    roots = ["speech.root=/s", "noise.root=/n"]
    (conic,), (esm,) = (
        compose_configs(f"experiment={name}", *roots) for name in ("unseen_noise", "unseen_speaker")
    )
    assert (conic.nmf["rank"], conic.snr_db, conic.stft.window, conic.stft.hop) == (257, [0, 5], 400, 160)
    assert (esm.nmf["rank"], esm.snr_db, esm.stft.rate, esm.stft.bins) == (20, [0, 5, 10, 15, 20], 8000, 257)
    assert (conic.nmf["solver"], esm.nmf["solver"]) == ("momentum", "plain")


@pytest.mark.parametrize(
    "name", sorted(path.stem for path in get_builtin_config_directory().glob("experiment/*.yaml"))
)
def test_a_saved_config_reads_back_the_same(name, tmp_path):
    roots = ("test_set.clean", "test_set.noisy") if name == "paired" else ("speech.root", "noise.root")
    (config,) = compose_configs(f"experiment={name}", *(f"{key}=/data" for key in roots))
    (tmp_path / "mine.yml").write_text(config.to_yaml())
    assert compose_configs(file=tmp_path / "mine.yml") == [config]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("nmf.rnk=3", "no config key nmf.rnk. Did you mean rank?"),
        ("+stft.rat=3", "no config key stft.rat. Did you mean rate?"),
        ("+systems.x.measure=cosine", "Did you mean measures?"),
        ("systems.x.measures=cosine", "Add it with +systems.x.measures=cosine"),
        ("noise.options.channel=2", "Add it with +noise.options.channel=2"),
        ("experiment=unseen_nose", "Did you mean unseen_noise?"),
        ("experiment=unseen_noise", "speech.root needs a value"),
        ("stft.rate=many", "stft.rate cannot be 'many'"),
        ("stft.fft=64", "fft must be at least"),
        ("seed=range(a)", "seed=range(a) cannot be parsed"),
        ("snr_db=[0,0]", "listed twice"),
        ("snr_db=0,5", "Add -m, or write snr_db=[0,5]"),
        ("+seed=1", "already sets seed. Write seed=1"),
        ("~systems.orcle", "Did you mean oracle?"),
        ("metrics.9=stoi", "no config key metrics.9"),
        ("seed", "Write KEY=VALUE"),
        ("seed=${nothing}", "nothing"),
    ],
)
def test_an_invalid_override_is_named_in_the_error(override, message):
    with pytest.raises(ConebenchError) as error:
        compose_configs(override)
    assert message in str(error.value)


@pytest.mark.parametrize("header", ["", "# @package _global_\n", "\ufeff# @package _global_\r\n"])
def test_a_users_file_or_directory_builds_on_the_defaults(header, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(f"{header}defaults: [demo, _self_]\nseed: 7\n")
    (tmp_path / "file.yaml").write_text("defaults: [config, _self_]\nseed: 7\n")
    expected = compose_configs("seed=7")
    assert (
        compose_configs("experiment=mine", config_directories=[tmp_path])
        == compose_configs(file=tmp_path / "file.yaml")
        == expected
    )


NAMES = [
    "1.10",
    "007",
    "010",
    "1e3",
    "1_000",
    "no",
    "true",
    "True",
    "12:30",
    "7",
    "1.5",
    "2024-01-02",
    "café",
]


@pytest.mark.parametrize("name", NAMES)
def test_names_that_look_like_numbers_stay_as_typed(name, tmp_path):
    (tmp_path / "experiment").mkdir()
    text = f"experiment: {name}\nnoise:\n  test: [{name}, b]\nonly: {name}\n"
    text += f"systems:\n  {name}:\n    enhancer: x\n"
    (tmp_path / f"experiment/{name}.yaml").write_text(f"defaults: [demo, _self_]\n{text}")
    overrides = [f"noise.test=[{name},b]", f"only={name}"]
    configs = [
        *compose_configs(f"experiment={name}", config_directories=[tmp_path]),
        *compose_configs(f"experiment={name}", f"systems.{name}.enhancer=x", config_directories=[tmp_path]),
        *compose_configs(*overrides, f"+systems.{name}.enhancer=x"),
        *compose_configs(*overrides, f"+systems={{{name}:{{enhancer:x}}}}"),
    ]
    assert configs[0].experiment == name
    for config in configs:
        assert (config.noise.test, config.only, config.systems[name].enhancer.name) == (
            [name, "b"],
            [name],
            "x",
        )
    (tmp_path / "saved.yaml").write_text(configs[0].to_yaml())
    assert compose_configs(file=tmp_path / "saved.yaml") == configs[:1]
    assert name not in compose_configs(f"~systems.{name}", file=tmp_path / "saved.yaml")[0].systems


@pytest.mark.parametrize("form", ["{}", "choice({})"])
def test_swept_names_stay_as_typed(form):
    composer = ConfigComposer()
    points = composer.list_points(["noise.test=" + form.format("1.10,1.1,007,true")], sweep=True)
    assert [composer.compose(point).noise.test for point in points] == [["1.10"], ["1.1"], ["007"], ["true"]]
    assert [point.swept_values["noise.test"] for point in points] == ["1.10", 1.1, "007", True]


@pytest.mark.parametrize("form", ["{}", "choice({})"])
def test_swept_paths_stay_as_typed(form):
    configs = compose_configs("noise.root=" + form.format("/a b(1),/True"), sweep=True)
    assert [config.noise.root for config in configs] == ["/a b(1)", "/True"]


def test_swept_dicts_keep_their_keys_and_booleans_and_other_overrides_still_merge():
    configs = compose_configs(
        "+systems.x.enhancer={name:x,a:1}",
        "+systems.x.enhancer={b:2}",
        "systems.x.enhancer={1.10:true,café:True},{c:'a, True'}",
        sweep=True,
    )
    assert [config.systems["x"].enhancer.options for config in configs] == [
        {"a": 1, "b": 2, "1.10": True, "café": "True"},
        {"a": 1, "b": 2, "c": "a, True"},
    ]


def test_an_oversized_sweep_is_rejected_before_it_is_expanded():
    with pytest.raises(ConebenchError, match="from 1 to 10,000 points"):
        compose_configs("seed=range(1000000000)", sweep=True)


def test_the_stft_defaults_equal_those_of_the_dataclass():
    assert compose_configs()[0].stft == Stft()


def test_a_glob_sweeps_over_experiments():
    points = ConfigComposer().list_points(["experiment=glob(unseen_n*)"], sweep=True)
    assert [point.overrides for point in points] == [["experiment=unseen_noise"]]


def test_numbers_and_booleans_work_where_the_schema_expects_them():
    (config,) = compose_configs(
        "seed=010", "stft.fft=1e3", "timeout=1_000", "snr_db=[-5.50,+5,.5]", "speech.balance_sexes=yes"
    )
    assert (config.seed, config.stft.fft, config.timeout) == (10, 1000, 1000)
    assert (config.snr_db, config.speech.balance_sexes) == ([-5.5, 5, 0.5], True)


def capture_options(
    argv: tuple[str, ...], tag: str, size: int, mixed: float | str, gain, table, on=True, n=1, name="x"
):
    return locals()


OPTIONS = (
    "{name: mine, argv: [sox, -4000, 0.50, true, 1e-05, 007], tag: 1.10, size: 1e3, mixed: 0.50, gain: 1e-3, "
    "table: {8000: [False, 2.0, 1e-07, 007, '5']}, on: no, n: 010}"
)


def test_a_plugins_options_are_converted_to_their_declared_types(tmp_path):
    (tmp_path / "typed.yaml").write_text(
        f"defaults: [config, _self_]\nsystems: {{x: {{enhancer: {OPTIONS}}}}}"
    )
    (config,) = compose_configs(f"+systems.x.enhancer={OPTIONS}")
    (tmp_path / "saved.yaml").write_text(config.to_yaml())
    assert (
        compose_configs(file=tmp_path / "typed.yaml")
        == compose_configs(file=tmp_path / "saved.yaml")
        == [config]
    )
    assert create_plugin_instance(
        capture_options, config.systems["x"].enhancer.options | {"name": "1.10"}, "plugin"
    ) == {
        "argv": ("sox", "-4000", "0.50", "true", "1e-05", "007"),
        "tag": "1.10",
        "size": 1000,
        "mixed": 0.5,
        "gain": 0.001,
        "table": {8000: [False, 2.0, 1e-7, "007", "5"]},
        "on": False,
        "n": 10,
        "name": "1.10",
    }


@pytest.mark.parametrize("path", ["~/my données/a(1).pt", "runs/lr=1e-3/it's.pt", "a[1,2]/b.pt", "{input}"])
def test_paths_in_a_plugins_options_work_as_typed(path):
    (config,) = compose_configs(
        f"+systems.x.enhancer={{name:x,a:{path},b:[--m={path},'c,d']}}", f"+noise.options.c={path}"
    )
    assert config.systems["x"].enhancer.options == {"a": path, "b": [f"--m={path}", "c,d"]}
    assert config.noise.options == {"c": path}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_named_yml_or_saved_as_utf16_is_read(encoding, tmp_path):
    files = {
        "experiment/mine.yml": "defaults: [demo, /site: here, _self_]\r\nseed: 7\r\n",
        "site/here.yml": "# Ours.\r\n# @package _global_\r\nnoise: {test: café}\r\n",
        "file.yml": "defaults: [config, _self_]\r\nseed: 7\r\nnoise: {test: café}\r\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
    expected = compose_configs("seed=7", "noise.test=café")
    assert (
        compose_configs("experiment=mine", config_directories=[tmp_path])
        == compose_configs(file=tmp_path / "file.yml")
        == expected
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("only: café\n".encode("cp1252"), "Save it as UTF-8"),
        ("seed: 1".encode("utf-16-le"), "Save it as UTF-8"),
        (b"seed: 1\nseed: 2", "seed is given twice"),
        (b"seed=1", "key: value"),
        (b"seed: [1", "line 1"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(content, message, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/bad.yaml").write_bytes(content)
    for overrides, options in (
        ([], {"file": tmp_path / "experiment/bad.yaml"}),
        (["experiment=bad"], {"config_directories": [tmp_path]}),
    ):
        with pytest.raises(ConebenchError, match=r"bad\.yaml") as error:
            compose_configs(*overrides, **options)
        assert message in str(error.value)


def test_a_file_is_merged_over_the_defaults_without_the_demo(tmp_path):
    text = "speech: {root: /s}\nnoise: {root: /n}\nsystems: {mmse: {enhancer: log_mmse}}"
    (tmp_path / "mine.yaml").write_text(text)
    (config,) = compose_configs("seed=3", file=tmp_path / "mine.yaml")
    assert (config.experiment, list(config.systems), config.seed, config.nmf["rank"]) == (
        "mine",
        ["mmse"],
        3,
        257,
    )


def test_a_config_that_the_first_release_saved_is_read():
    file = Path(__file__).parents[1] / "results/format_1/config.yaml"
    (config,) = compose_configs("align=false", "cache_gb=0.50", "baseline=true", "recompute=[007]", file=file)
    assert (config.align, config.cache_gb, config.baseline, config.recompute) == (False, 0.5, "true", ["007"])
    assert list(config.systems) == list(yaml.safe_load(file.read_text())["systems"])


def test_a_runs_config_is_not_interpolated_a_second_time(tmp_path):
    (config,) = compose_configs("+systems.x.enhancer={name:command,argv:[sh,-c,'echo \\${HOME} ${seed}']}")
    assert config.systems["x"].enhancer.options["argv"][2] == "echo ${HOME} 0"
    (tmp_path / "provenance.json").touch()
    (tmp_path / "config.yaml").write_text(config.to_yaml())
    assert compose_configs(file=tmp_path / "config.yaml") == [config]


def test_extra_values_are_literal_and_overrides_apply_to_them():
    options = {"a": "${seed}", "b": "???", "c": ["\\${x", "a\\b ${"], "k": 1}
    extra = {"systems": {"v1.10": {"enhancer": {"name": "x", **options}}, "a.b ${c}": {}}, "seed": 4}
    config = ConfigComposer().compose(SweepPoint(["systems.v1.10.enhancer.k=2"], {}), extra)
    assert config.systems["v1.10"].enhancer.options == options | {"k": 2}
    assert (config.seed, list(config.systems)[-1]) == (4, "a.b ${c}")


def test_works_inside_a_users_hydra_application(tmp_path):
    (tmp_path / "experiment").mkdir()
    for name in ("config.yaml", "experiment/demo.yaml"):
        (tmp_path / name).write_text("app_key: 1")
    expected = compose_configs()
    with hydra.initialize_config_dir(str(tmp_path), job_name="app", version_base="1.2"):
        assert compose_configs() == expected
        app_config = hydra.compose("config", return_hydra_config=True)
        assert (app_config.app_key, app_config.hydra.job.name, app_config.hydra.runtime.version_base) == (
            1,
            "app",
            "1.2",
        )
