# Generated from _async_toolbox.py by scripts/unasync. Edit that file instead.
"""`Toolbox`, which offers a caller's actions to a model as tools."""

import builtins  # In this class, `list` is a method.
from collections.abc import Mapping
from typing import Any

from reachd._steps import Perform
from reachd._tool_forms import Form
from reachd._tool_protocol import ToolProtocol
from reachd._tool_results import ToolResult
from reachd._tool_schemas import Tool


class Toolbox:
    """A caller's actions as tools for a model, from `Client.tools`. MCP clients get the same tools and answers.

    A denied request or a model's mistake does not raise. It becomes an answer that the model can act on. `execute` and
    `call` raise only if the controller cannot be reached or the token is bad.

    **Tools.** Each action that policy grants is a tool: `sandbox.run` becomes `sandbox_run`, with a `target` argument.
    A tool that acts in a workspace needs no `target`.

    - A tool's schema has the widest bounds that any rule grants on any target. What a schema cannot express, such as
      paths or the need for approval, is in the description. Deny rules are not shown.
    - A tool that starts a sandbox describes each profile, with its memory and disk, and says where it may connect.
    - A name that would collide, or be over 64 characters, gets a suffix. If an action has its own argument called
      `target`, the tool takes the target as `on_target`.
    - Three tools are always there: `task_wait`, `task_result`, which pages what was shortened, and `task_cancel`.
    - Actions that need a stream or constant renewal, such as `workspace.terminal` and `device.lease`, are not tools. A
      model moves a device with `for_s`.

    **The list.** A model is sent at most 128 tools. If any are left out or shortened, it also gets `reach_find_tools`,
    which gives any tool in full, and `reach_call_tool`. Every tool can be called by its own name too, with any of its
    arguments.

    - Tools that were chosen with patterns are listed in full. So are all the tools, if they fit in 12,000 characters.
    - Otherwise the list has the common tools for sandboxes, files and processes, and those for the site's own devices
      and services, without their documentation and their rare arguments. `reach_find_tools` names the rest.
    - Past 128, the tools for tasks, sandboxes and stops keep their places, and the last of the others are left out.

    **A shared folder.** With a `folder`, there are three more tools: `folder_list`, `files_upload` and
    `files_download`. Policy must grant `files.upload` or `files.download`.

    - The model can read everything in the folder and nothing outside it. No link is followed.
    - Nothing in the folder is replaced or deleted. A download needs a new name with no part that begins with a dot,
      leaves out such names within a folder, and may be 2 GiB.
    - A transfer answers only when it has ended, however long that takes, and `request_id` does not apply to it.

    **Schemas.** OpenAI and Anthropic refuse a whole request for one schema that they do not support, so a model is
    given a simplified one. The gate still checks each call against the exact schema.

    - `anyOf`, `oneOf`, `allOf`, `not` or `enum` at the top becomes one object with the properties of every branch, and
      the description quotes the condition.
    - An array without `items` becomes an array of anything.
    - A key such as `$filter` or `page[size]`, or one over 64 characters, gets an alias, such as `filter` or
      `page_size`. The call is sent with the real key.

    **Answers.** Each answer is one JSON object, with the `task_id`, the `state`, and the summary of the `result` or
    else an `error` and `advice`.

    - An answer is an error if a cell raised, or if a script or command was killed or exited with a code other than 0.
      Its `state` is still `succeeded`, because the action was carried out.
    - `files_read` gives 54,000 characters of a file whole, if few of them need escapes in JSON.
    - A summary keeps the result's `more`, `dropped` and `truncated` marks, whichever fields were chosen for it.
    - Up to 8 PNG, JPEG, GIF or WebP pictures in a result, of up to 3.75 MiB and 8,000 pixels a side, come as images.
      `pictures_left_out` tells the model of any others, and of any that is cut short. Anthropic allows only 2,000
      pixels a side once a request holds over 20 pictures, so a long conversation must drop its older ones.
    - Work that needs approval, or has not ended in `wait_s` (20 s), is answered with its task's id.
    - Malformed arguments and unknown tools get an answer too. A call to a tool that was not listed still goes to the
      gate, and is audited.
    """

    def __init__(self, protocol: ToolProtocol, perform: Perform) -> None:
        self._protocol = protocol
        self._perform = perform

    def definitions(self, form: Form) -> builtins.list[dict[str, Any]]:
        """Return the tools of `offered`, in one vendor's format, for the `tools` of a model request.

        `form` is `openai`, `openai-responses` or `anthropic`.
        """
        return self._perform(self._protocol.definitions(form))

    def execute(self, tool_call: Any, *, request_id: str | None = None) -> dict[str, Any]:
        """Carry out a model's tool call, and return the answer to send back, in the same vendor's format.

        `tool_call` is the vendor's own object, a dictionary, or JSON text.

        | Form | The call | The answer |
        |---|---|---|
        | `openai` | an element of `tool_calls` | a `tool` message |
        | `openai-responses` | a `function_call` item | a `function_call_output` item |
        | `anthropic` | a `tool_use` block | a `tool_result` block |

        A `tool` message cannot hold images, and says so in `pictures_left_out`.
        """
        return self._perform(self._protocol.execute(tool_call, request_id))

    def call(
        self,
        name: str,
        arguments: str | Mapping[str, Any] | None = None,
        *,
        request_id: str | None = None,
        trace_id: str | None = None,
    ) -> ToolResult:
        """Call a tool by name, for a framework that has its own format. `arguments` may be the model's JSON text."""
        return self._perform(self._protocol.call(name, arguments, request_id, trace_id))

    def offered(self) -> builtins.list[Tool]:
        """Return the list of tools to send to a model now, in no vendor's format. MCP clients get the same list."""
        return self._perform(self._protocol.offered())

    def list(self) -> builtins.list[Tool]:
        """Return every tool that policy grants now, in full, however many there are."""
        return self._perform(self._protocol.tools())
