"""A LangChain agent whose tools are whatever policy grants. It needs `pip install langchain langchain-openai`.

python langchain_agent.py MODEL QUESTION     with REACH_ADDRESS, REACH_TOKEN, OPENAI_BASE_URL and OPENAI_API_KEY
"""

import sys

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

from reachd import Client


def for_langchain(toolbox, tool):
    def call(**arguments):
        return toolbox.call(tool.name, arguments).text

    return StructuredTool(name=tool.name, description=tool.description, args_schema=tool.schema, func=call)


with Client() as reach:
    toolbox = reach.tools(["sandbox.run"])
    agent = create_agent(ChatOpenAI(model=sys.argv[1]), [for_langchain(toolbox, tool) for tool in toolbox.offered()])
    print(agent.invoke({"messages": [{"role": "user", "content": sys.argv[2]}]})["messages"][-1].content)
