"""These codes mean that a run could not be carried out. A script's own failure is in its result instead."""

TITLE = "Sandboxes"
FAILURE_CODES = {
    "engine_unavailable": (
        "The engine, such as Docker, is not installed or cannot be reached. Start it, and run `reach doctor`."
    ),
    "engine_refused": (
        "The engine refused to make the sandbox, or cannot work with its settings. The message gives the cause."
    ),
    "image_missing": (
        "The profile's image is not where the engine needs it. Run `reach images build`, or pull the image there."
    ),
    "runtime_missing": ("The engine does not have the profile's `runtime`. Install it, or remove that key."),
    "lock_missing": (
        "The engine cannot enforce an isolation control. Correct the host, or list the control in the profile's "
        "`waive`."
    ),
    "language_missing": "The image has no program for the script's language. Use another profile.",
    "sandbox_broken": (
        "The sandbox did not start. Check that its image has the `preload` modules, and `python3` 3.9 or later in "
        "a folder that everyone may read. On a slow host, raise the profile's `start_timeout_s`."
    ),
    "sandbox_lost": "The sandbox died or stopped answering during the run.",
}
