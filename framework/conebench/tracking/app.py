"""The server behind `conebench ui`: MLflow's server, configured to open its pages for training runs."""

from typing import Any

# MLflow stores these preferences only in the browser. Its defaults are the GenAI pages and a chat panel.
_PREFERENCE_SCRIPT = b"""<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
</script>"""


def create_app() -> Any:
    """MLflow finds this through the entry point `mlflow.app`."""
    from flask import request
    from mlflow import server
    from mlflow.server.fastapi_app import app

    @server.app.after_request
    def insert_preference_script(response: Any) -> Any:
        if request.path == "/" and response.status_code == 200:
            response.direct_passthrough = False
            response.set_data(response.get_data().replace(b"<head>", b"<head>" + _PREFERENCE_SCRIPT))
            response.cache_control.no_store = True
        return response

    return app
