"""The Rego rules, and one typed interface over the engines that run them. Python restates no rule.

Start with rego/access.rego for the rules, and with `Policy` in decisions.py for the questions that are asked of them.
bundle.py joins the built-in files with a user's own, and engines.py runs the result. conformance.py tries a policy
before it is put in force, and omissions.py finds what an upgrade has left it lacking. address_space.py finds a limit
under which the embedded engine cannot be loaded.
"""
