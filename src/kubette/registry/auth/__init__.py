"""Who a token stands for, and what RBAC lets them do."""
