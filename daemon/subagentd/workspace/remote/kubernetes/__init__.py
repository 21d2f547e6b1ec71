"""The engine whose pods are in a Kubernetes cluster."""

from subagentd.workspace.remote.kubernetes.engine import Kubernetes

__all__ = ["Kubernetes"]
