"""Adapters: each wraps an object of another library, and captures what passes through it.

sessions.py (OpenAI Agents SDK) is the shortest, so start there. checkpointers.py and langgraph_*.py are for LangGraph's
checkpointers, stores.py and store_*.py for its Store, and memories.py and mem0_*.py for mem0. All build on wrapping.py
and messages.py. replay_options.py says what they record for pipelines.
"""
