"""mcpdial"""
