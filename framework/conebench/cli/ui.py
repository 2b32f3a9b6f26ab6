"""conebench ui: serve the MLflow dashboards."""

import argparse

from conebench.tracking.server import serve_ui


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="conebench ui", description="Serve the MLflow dashboards on loopback."
    )
    parser.add_argument("--uri", help="an SQLite store, as sqlite:///PATH; default: the embedded store")
    parser.add_argument("--port", type=int, help="default: 5000, or any free port if that is taken")
    args = parser.parse_args(argv)
    serve_ui(
        args.uri, args.port, lambda address: print(f"MLflow is at {address}\nCtrl-C stops it.", flush=True)
    )
    return 0
