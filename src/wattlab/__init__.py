"""wattlab"""
