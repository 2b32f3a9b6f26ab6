"""conebench mix: write an experiment's test set as files."""

from conebench.cli.config_arguments import create_config_parser, resolve_config_arguments
from conebench.text import escape_control_characters


def main(argv: list[str]) -> int:
    description = "Write an experiment's test set as clean/, noisy/ and labels.csv."
    parser = create_config_parser("mix", description, "speech.root=DIR noise.root=DIR output=DIR")
    overrides, config_file, config_directories = resolve_config_arguments(parser.parse_intermixed_args(argv))

    from conebench.api.mix import mix

    output_directory = mix(*overrides, config=config_file, config_dirs=config_directories)
    message = f"The test set is in {output_directory}. To score a folder of outputs, from there:"
    print(escape_control_characters(message))
    print("  conebench score clean OUTPUTS --noisy noisy --labels labels.csv")
    return 0
