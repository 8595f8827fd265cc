"""One tool loop with a Python framework: frameworks.py LOOP. It runs in the clients' own environment."""

import asyncio
import json
import os
import sys

from pydantic import BaseModel

QUESTION = "When is high tide?"
ran = []


def tides(port: str, days: int) -> str:
    """Looks up the tide."""
    ran.append({"port": port, "days": days})
    return f"High tide at port {port}: 14:05"


class Tide(BaseModel):
    time: str


def agents_output_type(api):
    import agents

    agents.set_default_openai_api(api)
    agent = agents.Agent(name="a", model="kimi", tools=[agents.function_tool(tides)], output_type=Tide)
    return agents.Runner.run_sync(agent, QUESTION, session=agents.SQLiteSession("s")).final_output.time


def agents_shell():
    import agents

    def execute(request):
        ran.append(request.data.action.commands)
        return "14:05"

    async def run():
        agent = agents.Agent(name="a", model="kimi", tools=[agents.ShellTool(executor=execute)])
        result = agents.Runner.run_streamed(agent, QUESTION)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return asyncio.run(run())


def pydantic_ai(provider):
    from pydantic_ai import Agent

    return Agent(f"{provider}:kimi", tools=[tides]).run_sync(QUESTION).output


def langchain(provider):
    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model

    settings = {"use_responses_api": True} if provider == "openai" else {"max_tokens": 4096}
    agent = create_agent(init_chat_model(f"{provider}:kimi", **settings), [tides])
    return str(agent.invoke({"messages": [("user", QUESTION)]})["messages"][-1].text)


def litellm():
    import litellm

    fields = {"port": {"type": "string"}, "days": {"type": "integer"}}
    tool = {"name": "tides", "parameters": {"type": "object", "properties": fields}}
    messages = [{"role": "user", "content": QUESTION}]
    while True:
        reply = litellm.completion(
            "hosted_vllm/kimi",
            messages,
            tools=[{"type": "function", "function": tool}],
            api_base=os.environ["OPENAI_BASE_URL"],
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump())
        for call in message.tool_calls:
            result = tides(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    answer = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"ran": ran, "answer": answer}))
