"""Multitask representation learning for reinforcement learning."""
