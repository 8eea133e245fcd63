"""Writers, embedders and rerankers, local and remote, and the budget that limits their calls.

Start with protocols.py, which says what a model must do. catalogue.py opens the back end that a ModelSpec (specs.py)
names, and calls.py calls it within a Budget (budget.py).
"""
