"""E-VFIA (Kılıç, Akman and Alatan, ICRA 2023), in stock operators."""

from evfi_ros.networks.evfia.network import Evfia

__all__ = ["Evfia"]
