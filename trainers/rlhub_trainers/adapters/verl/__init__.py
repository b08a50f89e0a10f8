"""For verl's own trainer, `verl.trainer.main_ppo`."""
