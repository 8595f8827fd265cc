"""One tool loop with an SDK or a framework: frameworks.py LOOP. It runs in the clients' own environment."""

import asyncio
import json
import os
import sys

from pydantic import BaseModel

MODEL = os.environ["MODEL"]
QUESTION = "When is high tide?"
FIELDS = {"port": {"type": "string"}, "days": {"type": "integer"}}
TOOL = {"name": "tides", "parameters": {"type": "object", "properties": FIELDS}}
ran = []


def tides(port: str, days: int) -> str:
    """Looks up the tide."""
    ran.append({"port": port, "days": days})
    return f"High tide at port {port}: 14:05"


class Tide(BaseModel):
    words: str


def _chat_loop(complete):
    messages = [{"role": "user", "content": QUESTION}]
    while True:
        reply = complete(model=MODEL, messages=messages, tools=[{"type": "function", "function": TOOL}])
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump())
        for call in message.tool_calls:
            result = tides(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def openai_chat():
    import openai

    return _chat_loop(openai.OpenAI().chat.completions.create)


def openai_responses():
    import openai

    client, asked = openai.OpenAI(), {"input": QUESTION}
    while True:
        response = client.responses.create(model=MODEL, tools=[{"type": "function", **TOOL}], **asked)
        results = [
            {
                "type": "function_call_output",
                "call_id": item.call_id,
                "output": tides(**json.loads(item.arguments)),
            }
            for item in response.output
            if item.type == "function_call"
        ]
        if not results:
            return response.output_text
        asked = {"input": results, "previous_response_id": response.id}


def tool_runner(mode):
    import anthropic

    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model=MODEL,
        max_tokens=4096,
        tools=[anthropic.beta_tool(tides)],
        messages=[{"role": "user", "content": QUESTION}],
        stream=mode == "stream",
    )
    return runner.until_done().content[-1].text


def agents_output_type(api):
    import agents

    agents.set_default_openai_api(api)
    agent = agents.Agent(name="a", model=MODEL, tools=[agents.function_tool(tides)], output_type=Tide)
    return agents.Runner.run_sync(agent, QUESTION).final_output.words


def agents_by_response_id():
    import agents

    agent = agents.Agent(name="a", model=MODEL, tools=[agents.function_tool(tides)])
    return agents.Runner.run_sync(agent, QUESTION, auto_previous_response_id=True).final_output


def agents_shell():
    import agents

    def execute(request):
        ran.extend(request.data.action.commands)
        return f"Ran {request.data.action.commands[0]}"

    async def run():
        agent = agents.Agent(name="a", model=MODEL, tools=[agents.ShellTool(executor=execute)])
        result = agents.Runner.run_streamed(agent, QUESTION)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return asyncio.run(run())


def pydantic_ai(prefix=""):
    from pydantic_ai import Agent

    return Agent(prefix + MODEL, tools=[tides]).run_sync(QUESTION).output


def langchain(api):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    settings = {"use_responses_api": True} if api == "responses" else {}
    model = (ChatAnthropic if api == "messages" else ChatOpenAI)(model=MODEL, **settings)
    return str(create_agent(model, [tides]).invoke({"messages": [("user", QUESTION)]})["messages"][-1].text)


def litellm():
    import litellm

    return _chat_loop(litellm.completion)


if __name__ == "__main__":
    answer = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"ran": ran, "answer": answer}))
