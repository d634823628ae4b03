apiVersion: v2
name: grpo-operator
description: Trains language models with GRPO from one GRPORun file
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
